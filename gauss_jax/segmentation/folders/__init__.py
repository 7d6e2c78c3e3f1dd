"""From files to what surveyors hand in, one file or a whole survey at a time."""
