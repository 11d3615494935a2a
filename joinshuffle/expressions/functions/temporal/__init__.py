"""The functions of dates, times and intervals."""
