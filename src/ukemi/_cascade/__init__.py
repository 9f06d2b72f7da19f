"""What to do about a diagnosis, and the record of it. Pure: handed the clock and the dice."""
