//! Importers and exporters, held to independent answers.

mod real_files;
