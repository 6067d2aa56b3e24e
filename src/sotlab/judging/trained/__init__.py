"""A fast local judge, distilled from another judge's or a person's labels."""
