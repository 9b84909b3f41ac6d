"""The child's side. Like `wire`, it imports as little as it can."""
