"""A run folder as one HTML page. Draws typed views and knows no study."""
