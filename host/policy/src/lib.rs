//! Decides what a recipe may do: manifests, grants, budgets and signatures.
