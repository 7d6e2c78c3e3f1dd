"""The body model and the shipped weights; see NOTICE."""
