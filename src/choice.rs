//! An option whose value is one of an enum's names.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

/// Parses an enum by its variants' names, and lists them in the help.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + std::str::FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}
