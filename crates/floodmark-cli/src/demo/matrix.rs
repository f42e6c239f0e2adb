//! Just enough linear algebra to train a network.

/// Row-major `f32` values.
#[derive(Clone)]
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.columns)
    }

    pub fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, f32> {
        self.values.chunks_exact_mut(self.columns)
    }

    /// `self += left · right`
    pub fn add_product(&mut self, left: &Self, right: &Self) {
        for (out, factors) in self.rows_mut().zip(left.rows()) {
            for (&factor, row) in factors.iter().zip(right.rows()) {
                add_scaled(out, factor, row);
            }
        }
    }

    /// `self += leftᵀ · right`
    pub fn add_transposed_product(&mut self, left: &Self, right: &Self) {
        for (factors, row) in left.rows().zip(right.rows()) {
            for (out, &factor) in self.rows_mut().zip(factors) {
                add_scaled(out, factor, row);
            }
        }
    }

    pub fn transposed(&self) -> Self {
        let column = |index| self.values.iter().skip(index).step_by(self.columns).copied();
        let mut values = Vec::with_capacity(self.values.len());
        values.extend((0..self.columns).flat_map(column));
        Self { columns: self.rows().len(), values }
    }
}

pub fn add_scaled(out: &mut [f32], factor: f32, row: &[f32]) {
    // After a ReLU, about half the factors are zero.
    if factor != 0.0 {
        out.iter_mut().zip(row).for_each(|(out, value)| *out += factor * value);
    }
}

/// A xorshift generator, so that every run is the same.
pub struct Random(pub u64);

impl Random {
    /// Uniform in `-1.0..1.0`.
    pub fn next(&mut self) -> f32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 40) as f32 / (1 << 23) as f32 - 1.0
    }
}
