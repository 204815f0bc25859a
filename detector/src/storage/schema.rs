//! Macros that declare the stored layout of a type separately from its definition.

/// Implements `Serialize` and `Deserialize` for existing types, from a second declaration of each.
///
/// That declaration alone fixes the order and the types of the stored fields, and the numbers of enum variants. If
/// the working type gains a field or a variant, or a field changes its type, the build fails until the schema says
/// what is stored. A field marked `#[serde(skip)]` is not stored, and loads as its default.
macro_rules! stored_schema {
    (@implement $name:ident $schema:item) => {
        #[allow(clippy::type_complexity, reason = "a schema spells its types out, because an alias can change")]
        const _: () = {
            use $name as Working;

            #[derive(serde::Serialize, serde::Deserialize)]
            #[serde(remote = "Working")]
            $schema

            impl serde::Serialize for Working {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    Schema::serialize(self, serializer)
                }
            }

            impl<'de> serde::Deserialize<'de> for Working {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    Schema::deserialize(deserializer)
                }
            }
        };
    };
    () => {};
    (struct $name:ident ($($fields:tt)*); $($rest:tt)*) => {
        $crate::storage::stored_schema!(@implement $name struct Schema($($fields)*););
        $crate::storage::stored_schema!($($rest)*);
    };
    ($keyword:tt $name:ident { $($members:tt)* } $($rest:tt)*) => {
        $crate::storage::stored_schema!(@implement $name $keyword Schema { $($members)* });
        $crate::storage::stored_schema!($($rest)*);
    };
}

/// Implements [`Section`](super::Section) for a type that has only version 1, whose payload is the type's schema.
macro_rules! impl_section {
    ($type:ty, $name:literal) => {
        impl $crate::storage::Section for $type {
            const NAME: &str = $name;
            const VERSION: u16 = 1;

            fn to_payload(&self) -> impl serde::Serialize {
                self
            }

            fn decode(_: u16, payload: &mut $crate::storage::Payload) -> Result<Self, $crate::storage::DecodeError> {
                payload.read_value()
            }
        }
    };
}

pub(crate) use {impl_section, stored_schema};
