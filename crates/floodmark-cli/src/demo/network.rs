//! A perceptron with ReLU layers, trained by gradient descent with momentum.

use super::matrix::{Matrix, Random, add_scaled};

const LEARNING_RATE: f32 = 0.15;
const MOMENTUM: f32 = 0.9;

struct Layer {
    weights: Matrix,
    velocity: Vec<f32>,
}

pub struct Network {
    layers: Vec<Layer>,
}

impl Network {
    pub fn new(widths: &[usize], random: &mut Random) -> Self {
        let mut layers = Vec::new();
        for pair in widths.windows(2) {
            let scale = (6.0 / pair[0] as f32).sqrt();
            let values = (0..pair[0] * pair[1]).map(|_| scale * random.next()).collect();
            let velocity = vec![0.0; pair[0] * pair[1]];
            layers.push(Layer { weights: Matrix { columns: pair[1], values }, velocity });
        }
        Self { layers }
    }

    /// The input and the output of every layer; the last is the logits.
    pub fn forward(&self, input: Matrix) -> Vec<Matrix> {
        let mut activations = vec![input];
        for (index, layer) in self.layers.iter().enumerate() {
            let (input, columns) = (&activations[index], layer.weights.columns);
            let mut output = Matrix { columns, values: vec![0.0; input.rows().len() * columns] };
            output.add_product(input, &layer.weights);
            if index + 1 < self.layers.len() {
                output.values.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            activations.push(output);
        }
        activations
    }

    /// Takes one step, given the gradient of the loss with respect to the logits.
    pub fn backward(&mut self, activations: &[Matrix], mut delta: Matrix) {
        for (layer, input) in self.layers.iter_mut().zip(activations).rev() {
            let mut gradient =
                Matrix { columns: delta.columns, values: vec![0.0; layer.velocity.len()] };
            gradient.add_transposed_product(input, &delta);

            let mut earlier =
                Matrix { columns: input.columns, values: vec![0.0; input.values.len()] };
            earlier.add_product(&delta, &layer.weights.transposed());
            for (value, _) in
                earlier.values.iter_mut().zip(&input.values).filter(|(_, x)| **x <= 0.0)
            {
                *value = 0.0;
            }
            delta = earlier;

            layer
                .velocity
                .iter_mut()
                .zip(&gradient.values)
                .for_each(|(v, g)| *v = MOMENTUM * *v + g);
            add_scaled(&mut layer.weights.values, -LEARNING_RATE, &layer.velocity);
        }
    }
}

/// The mean cross-entropy, the share of right answers, and the gradient of the former.
pub fn score(logits: &Matrix, labels: &[usize]) -> (f32, f32, Matrix) {
    let count = labels.len() as f32;
    let (mut loss, mut right, mut gradient) = (0.0, 0.0, logits.clone());
    for (row, &label) in gradient.rows_mut().zip(labels) {
        let largest = row.iter().copied().fold(f32::MIN, f32::max);
        right += f32::from(row[label] == largest);
        let sum: f32 = row.iter().map(|logit| (logit - largest).exp()).sum();
        loss += sum.ln() - (row[label] - largest);
        row.iter_mut().for_each(|logit| *logit = (*logit - largest).exp() / sum / count);
        row[label] -= 1.0 / count;
    }
    (loss / count, right / count, gradient)
}
