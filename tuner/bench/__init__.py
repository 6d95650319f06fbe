"""Times what dispatch runs beside torch (`run`), and compares two runs or stores (`compare`)."""
