//! Builds the ONNX graph of a BERT encoder, with 8-bit weights, from its published safetensors.
//!
//! The graph takes one text's token ids and positions, and gives a vector for each token. A text
//! is never batched with another, so its embedding depends on nothing else.

use std::cell::RefCell;

use rten_onnx::onnx::{
    AttributeProto, AttributeType, DataType, Dimension, GraphProto, ModelProto, NodeProto,
    OperatorSetIdProto, StringStringEntryProto, TensorProto, TensorShapeProto, TypeProto,
    TypeProtoTensor, ValueInfoProto,
};
use safetensors::SafeTensors;

use super::vector::quantization_step;
use crate::{Error, Result};

/// The names of the graph's inputs and output.
pub const TOKENS: &str = "tokens";
pub const POSITIONS: &str = "positions";
pub const STATES: &str = "states";

/// The name of the metadata entry that holds the tokenizer's JSON.
pub const TOKENIZER: &str = "tokenizer";

// From the model's `config.json`.
const LAYERS: usize = 12;
const HEADS: i64 = 12;
const LAYER_NORM_EPSILON: f32 = 1e-12;

/// Without VNNI, x86 adds pairs of products in 16 bits, which larger weights could saturate.
const MAX_WEIGHT: i8 = 63;

/// The domain of ONNX Runtime's fused operators.
const FUSED: &str = "com.microsoft";

/// The bytes of an ONNX model that also carries its tokenizer.
pub fn build(safetensors: &[u8], tokenizer: String) -> Result<Vec<u8>> {
    let mut builder = Builder {
        weights: SafeTensors::deserialize(safetensors).map_err(Error::other)?,
        graph: GraphProto::default(),
    };
    let mut states = builder.embeddings()?;
    for layer in 0..LAYERS {
        states = builder.layer(&format!("encoder.layer.{layer}"), &states)?;
    }
    let mut graph = builder.graph;
    graph.node.last_mut().expect("it has layers").output = vec![STATES.into()];
    graph.input = vec![token_input(TOKENS), token_input(POSITIONS)];
    graph.output = vec![ValueInfoProto {
        name: Some(STATES.into()),
        r#type: None,
    }];
    let opset = |domain: &str, version| OperatorSetIdProto {
        domain: Some(domain.into()),
        version: Some(version),
    };
    let model = ModelProto {
        ir_version: Some(8),
        graph: Some(graph),
        opset_import: vec![opset("", 17), opset(FUSED, 1)],
        metadata_props: vec![StringStringEntryProto {
            key: Some(TOKENIZER.into()),
            value: Some(tokenizer),
        }],
        ..ModelProto::default()
    };
    model.write_buf().map_err(Error::other)
}

/// Its methods add to the graph, and return the names of the values that they added.
struct Builder<'a> {
    weights: SafeTensors<'a>,
    graph: GraphProto,
}

/// Activations as 8-bit numbers.
struct Quantized {
    values: String,
    scale: String,
    zero_point: String,
}

/// Weights, row by row.
struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    fn shape(&self) -> [usize; 2] {
        [self.values.len() / self.columns, self.columns]
    }

    /// The values as signed bytes up to `limit`, and a scale for each row.
    fn quantize(&self, limit: i8) -> (Vec<u8>, Vec<f32>) {
        let (mut bytes, mut scales) = (Vec::with_capacity(self.values.len()), Vec::new());
        for row in self.values.chunks(self.columns) {
            let step = quantization_step(row, limit);
            bytes.extend(row.iter().map(|value| (value / step).round() as i8 as u8));
            scales.push(step);
        }
        (bytes, scales)
    }
}

impl Builder<'_> {
    fn embeddings(&mut self) -> Result<String> {
        let words = self.matrix("embeddings.word_embeddings.weight")?;
        let (bytes, scales) = words.quantize(i8::MAX);
        let table = self.constant(DataType::INT8, &words.shape(), bytes);
        let scales = self.floats(&[scales.len(), 1], &scales);
        let words = self.node("", "Gather", &[&table, TOKENS], None);
        let scales = self.node("", "Gather", &[&scales, TOKENS], None);
        let words = self.dequantize(&words, &scales);

        // Every token has type 0, so that type's embedding is added to the positions' in advance.
        let mut positions = self.matrix("embeddings.position_embeddings.weight")?;
        let types = self.matrix("embeddings.token_type_embeddings.weight")?;
        let first_type = types.values[..types.columns].iter().cycle();
        for (value, offset) in positions.values.iter_mut().zip(first_type) {
            *value += offset;
        }
        let table = self.floats(&positions.shape(), &positions.values);
        let positions = self.node("", "Gather", &[&table, POSITIONS], None);
        self.add_and_normalize("embeddings", &words, &positions)
    }

    fn layer(&mut self, name: &str, input: &str) -> Result<String> {
        let quantized = self.quantize(input);
        let query = self.linear(&format!("{name}.attention.self.query"), &quantized)?;
        let key = self.linear(&format!("{name}.attention.self.key"), &quantized)?;
        let value = self.linear(&format!("{name}.attention.self.value"), &quantized)?;
        let heads = Some(integer("num_heads", HEADS));
        let context = self.node(FUSED, "MultiHeadAttention", &[&query, &key, &value], heads);
        let attended = self.output(&format!("{name}.attention.output"), &context, input)?;

        let quantized = self.quantize(&attended);
        let wide = self.multiply(&format!("{name}.intermediate.dense"), &quantized)?;
        let bias = self.parameter(&format!("{name}.intermediate.dense.bias"))?;
        let activated = self.node(FUSED, "BiasGelu", &[&wide, &bias], None);
        self.output(&format!("{name}.output"), &activated, &attended)
    }

    /// The end of either half of a layer: a projection, the residual and a layer norm.
    fn output(&mut self, name: &str, input: &str, residual: &str) -> Result<String> {
        let quantized = self.quantize(input);
        let projected = self.linear(&format!("{name}.dense"), &quantized)?;
        self.add_and_normalize(name, &projected, residual)
    }

    fn add_and_normalize(&mut self, name: &str, a: &str, b: &str) -> Result<String> {
        let weight = self.parameter(&format!("{name}.LayerNorm.weight"))?;
        let bias = self.parameter(&format!("{name}.LayerNorm.bias"))?;
        let epsilon = AttributeProto {
            name: Some("epsilon".into()),
            f: Some(LAYER_NORM_EPSILON),
            r#type: Some(AttributeType::FLOAT),
            ..AttributeProto::default()
        };
        let inputs = [a, b, &weight, &bias];
        Ok(self.node(FUSED, "SkipLayerNormalization", &inputs, Some(epsilon)))
    }

    fn linear(&mut self, name: &str, input: &Quantized) -> Result<String> {
        let product = self.multiply(name, input)?;
        let bias = self.parameter(&format!("{name}.bias"))?;
        Ok(self.node("", "Add", &[&product, &bias], None))
    }

    fn multiply(&mut self, name: &str, input: &Quantized) -> Result<String> {
        let matrix = self.matrix(&format!("{name}.weight"))?;
        let (bytes, scales) = matrix.quantize(MAX_WEIGHT);
        // PyTorch keeps a row for each output, and ONNX a column.
        let [outputs, inputs] = matrix.shape();
        let transposed = (0..inputs).flat_map(|column| bytes[column..].iter().step_by(inputs));
        let transposed = transposed.copied().collect();
        let weights = self.constant(DataType::INT8, &[inputs, outputs], transposed);
        // rten fuses the product with its scaling only if both zero points are given.
        let zero = self.constant(DataType::INT8, &[], vec![0]);
        let operands = [&*input.values, &weights, &input.zero_point, &zero];
        let product = self.node("", "MatMulInteger", &operands, None);
        let scales = self.floats(&[outputs], &scales);
        let scales = self.node("", "Mul", &[&input.scale, &scales], None);
        Ok(self.dequantize(&product, &scales))
    }

    fn quantize(&mut self, input: &str) -> Quantized {
        let values = self.node("", "DynamicQuantizeLinear", &[input], None);
        let (scale, zero_point) = (format!("{values}.scale"), format!("{values}.zero_point"));
        let node = self.graph.node.last_mut().expect("it was just added");
        node.output.extend([scale.clone(), zero_point.clone()]);
        Quantized {
            values,
            scale,
            zero_point,
        }
    }

    fn dequantize(&mut self, integers: &str, scale: &str) -> String {
        let to_float = integer("to", DataType::FLOAT.0.into());
        let floats = self.node("", "Cast", &[integers], Some(to_float));
        self.node("", "Mul", &[&floats, scale], None)
    }

    fn node(
        &mut self,
        domain: &str,
        operator: &str,
        inputs: &[&str],
        attribute: Option<AttributeProto>,
    ) -> String {
        let output = format!("{operator}.{}", self.graph.node.len());
        self.graph.node.push(NodeProto {
            domain: Some(domain.into()),
            name: None,
            op_type: Some(operator.into()),
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![output.clone()],
            attribute: attribute.into_iter().collect(),
        });
        output
    }

    fn parameter(&mut self, name: &str) -> Result<String> {
        let row = self.matrix(name)?;
        Ok(self.floats(&[row.columns], &row.values))
    }

    fn floats(&mut self, shape: &[usize], values: &[f32]) -> String {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        self.constant(DataType::FLOAT, shape, bytes.collect())
    }

    fn constant(&mut self, data_type: DataType, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("constant.{}", self.graph.initializer.len());
        self.graph.initializer.push(TensorProto {
            name: Some(name.clone()),
            dims: shape.iter().map(|&size| size as i64).collect(),
            data_type: Some(data_type),
            raw_data: Some(RefCell::new(bytes)),
            ..TensorProto::default()
        });
        name
    }

    fn matrix(&self, name: &str) -> Result<Matrix> {
        let tensor = self.weights.tensor(name).map_err(Error::other)?;
        let numbers = tensor.data().as_chunks().0.iter();
        Ok(Matrix {
            values: numbers.map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            columns: tensor.shape().last().copied().unwrap_or(1),
        })
    }
}

fn integer(name: &str, value: i64) -> AttributeProto {
    AttributeProto {
        name: Some(name.into()),
        i: Some(value),
        r#type: Some(AttributeType::INT),
        ..AttributeProto::default()
    }
}

/// An input of shape `[1, length]`.
fn token_input(name: &str) -> ValueInfoProto {
    let batch = Dimension {
        dim_value: Some(1),
        dim_param: None,
    };
    let length = Dimension {
        dim_value: None,
        dim_param: Some("length".into()),
    };
    let tensor = TypeProtoTensor {
        elem_type: Some(DataType::INT32),
        shape: Some(TensorShapeProto {
            dim: vec![batch, length],
        }),
    };
    ValueInfoProto {
        name: Some(name.into()),
        r#type: Some(TypeProto {
            tensor_type: Some(tensor),
            sequence: None,
        }),
    }
}
