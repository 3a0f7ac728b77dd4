"""A lab: ideas tried one after another, each in a study against the champion."""
