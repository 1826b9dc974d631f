"""Private as a whole: any name in here may change in any release."""
