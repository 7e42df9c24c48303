//! Tables for the planner's parts, on made-up kinds.

mod bench;
mod compare;
mod declared;
mod guards;
mod leftovers;
mod order;
