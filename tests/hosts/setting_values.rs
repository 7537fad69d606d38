//! A setting's value is checked in the plan.
