//! Drives one run, from a recipe's requests to the closing account.
