"""The validation rules for a job. Each `check_*` adds what it finds to a `JobReport`."""
