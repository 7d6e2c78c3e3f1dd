"""The network of Fang et al., and their study of it."""
