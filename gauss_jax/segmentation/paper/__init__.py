"""The network of Fang et al."""
