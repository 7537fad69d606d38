//! Shows that the simulation can fail.
