//! The OpenAPI document. Its schemas come from the types that bodies are read into and written from.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::openai::OpenAiError;
use crate::{anthropic, openai, tokenize};

pub(crate) struct Document {
    paths: Value,
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

pub(crate) struct Route<'a> {
    operation: &'a mut Value,
    requests: &'a mut SchemaGenerator,
    replies: &'a mut SchemaGenerator,
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let requests = settings.clone().for_deserialize().into_generator();
    let replies = settings.for_serialize().into_generator();
    let mut document = Document { paths: json!({}), requests, replies };
    openai::describe(&mut document);
    anthropic::describe(&mut document);
    tokenize::describe(&mut document);
    for (path, summary) in [
        ("/health", "Succeeds once the process runs"),
        ("/ready", "Succeeds while some model can be served"),
    ] {
        document.route("get", path, summary).gives::<Value>().operation["security"] = json!([]);
    }

    let mut schemas = document.requests.take_definitions(true);
    schemas.extend(document.replies.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Lazaret", "version": env!("CARGO_PKG_VERSION") },
        "paths": document.paths,
        // The empty choice is for a server that has no keys.
        "security": [{ "bearer": [] }, { "apiKey": [] }, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "apiKey": { "type": "apiKey", "in": "header", "name": "x-api-key" },
            },
        },
    })
}

impl Document {
    pub fn route(&mut self, method: &str, path: &str, summary: &str) -> Route<'_> {
        let operation = &mut self.paths[path][method];
        *operation = json!({
            "summary": summary,
            "responses": { "200": { "description": "Success" }, "default": { "description": "An error" } },
        });
        if path.ends_with("{id}") {
            let id = json!({ "name": "id", "in": "path", "required": true, "schema": { "type": "string" } });
            operation["parameters"] = json!([id]);
        }
        let (requests, replies) = (&mut self.requests, &mut self.replies);
        Route { operation, requests, replies }.fails_with::<OpenAiError>()
    }
}

impl Route<'_> {
    /// A body has the fields of every type that its route takes.
    pub fn takes<T: JsonSchema>(self) -> Self {
        let body = &mut self.operation["requestBody"];
        body["required"] = true.into();
        let schema = self.requests.subschema_for::<T>().to_value();
        match &mut body["content"]["application/json"]["schema"]["allOf"] {
            Value::Array(all) => all.push(schema),
            none => *none = json!([schema]),
        }
        self
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.answers::<T>("200")
    }

    pub fn fails_with<T: JsonSchema>(self) -> Self {
        self.answers::<T>("default")
    }

    pub fn streams(self) {
        self.operation["responses"]["200"]["content"]["text/event-stream"] = json!({});
    }

    fn answers<T: JsonSchema>(self, status: &str) -> Self {
        let schema = self.replies.subschema_for::<T>();
        self.operation["responses"][status]["content"]["application/json"] =
            json!({ "schema": schema });
        self
    }
}
