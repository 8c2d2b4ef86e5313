//! The values, tables and histograms that a recipe reports.
