//! Runs the example at the top of each task page of the manual, and checks that it prints what the page shows.

mod example;
mod tasks;
