"""Block reorientation on the Shadow Hand."""
