//! Whether the installed packages are whole.
