"""From results to the user: rows in a format, their destination, and the closing summary."""
