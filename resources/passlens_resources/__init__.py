"""Data only: quick-tune lists, sample models, example profiles, the icon and fonts."""
