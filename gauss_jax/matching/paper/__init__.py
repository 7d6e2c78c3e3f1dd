"""The network of Riva et al., as its authors ran it."""
