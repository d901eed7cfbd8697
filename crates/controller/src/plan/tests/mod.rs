//! The planner over time, in a cluster of plain values. What needs a real API server, or a race, is
//! in the end-to-end suites and the model.

mod admission;
mod pace;
mod retries;
mod settling;
mod world;
