//! Hosts that look blank and are not.
