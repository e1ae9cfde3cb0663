"""The ways in. Each front end makes a Program and knows only polyopt.model."""
