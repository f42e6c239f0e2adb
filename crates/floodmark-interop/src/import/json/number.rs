//! Numbers that another program may have saved as `12.0`, `1.2e1` or `"12"`.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

/// Beyond this a float no longer tells neighbouring integers apart.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// An integer of either sign, within 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer(pub i128);

/// An integer that is not negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Natural(pub u64);

/// Microseconds, held as nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub i64);

enum Number {
    Whole(i128),
    Real(f64),
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Number, E> {
        Ok(Number::Whole(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Number, E> {
        Ok(Number::Whole(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Number, E> {
        Ok(Number::Real(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Number, E> {
        let unsigned = text.parse::<u64>().map(i128::from);
        let whole = unsigned.or_else(|_| text.parse::<i64>().map(i128::from)).map(Number::Whole);
        let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Number::Real);
        whole.ok().or_else(real).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(NumberVisitor)? {
            Number::Whole(whole) => Ok(Self(whole)),
            Number::Real(real) if real.fract() == 0.0 && real.abs() <= EXACT_FLOATS => {
                Ok(Self(real as i128))
            }
            Number::Real(real) => Err(Error::custom(format!("{real:?} is not a whole number"))),
        }
    }
}

impl<'de> Deserialize<'de> for Natural {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Integer(number) = Integer::deserialize(deserializer)?;
        number.try_into().map(Self).map_err(|_| Error::custom(format!("{number} is negative")))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let nanos = match deserializer.deserialize_any(NumberVisitor)? {
            Number::Whole(micros) => micros * 1000,
            Number::Real(micros) => {
                i128::from(micros as i64) * 1000 + (micros.fract() * 1000.0).round() as i128
            }
        };
        nanos.try_into().map(Self).map_err(|_| Error::custom("a time is out of range"))
    }
}
