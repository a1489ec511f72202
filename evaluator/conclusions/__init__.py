"""The one rule for each question that a run answers. It gives plain data, which `report` puts into words."""
