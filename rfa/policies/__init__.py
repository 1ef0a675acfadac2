"""Networks, policies and the deployed controller."""
