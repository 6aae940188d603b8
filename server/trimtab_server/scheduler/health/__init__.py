"""The one judgement of health, which every view of a job uses."""
