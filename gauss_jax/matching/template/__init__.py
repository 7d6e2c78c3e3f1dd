"""Our ready-to-use network, which places each point of a shape on a template."""
