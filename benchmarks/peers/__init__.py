"""The alternatives, each written the way that its library does best."""
