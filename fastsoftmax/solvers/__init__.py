"""The methods that minimise an objective. They never see X."""
