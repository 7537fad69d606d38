//! What a rebuilt member keeps, and what a newcomer gets.
