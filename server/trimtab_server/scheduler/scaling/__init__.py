"""What count a scaling policy gives its group."""
