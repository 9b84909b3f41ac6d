"""Jobs under fire. Each job writes to a ledger, which shows what really ran, and where."""
