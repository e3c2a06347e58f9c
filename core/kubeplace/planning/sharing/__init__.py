"""Who gets room that is not free. These work on a live mirror, and leave it as they found it."""
