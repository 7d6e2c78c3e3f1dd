"""Our ready-to-use network, which finds where each point of a shape lies on a template."""
