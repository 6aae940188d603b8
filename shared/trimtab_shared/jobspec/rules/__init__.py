"""What a job must be like to be run. Each `check_*` adds what it finds to a `JobReport`."""
