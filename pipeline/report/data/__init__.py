"""The inputs of a report: records, result rows and published results."""
