//! From HTTP to parameters, with the limits and quirks of Proxmox's own server.

use http_body_util::{BodyExt, Limited};
use hyper::HeaderMap;
use hyper::body::{Bytes, Incoming};
use serde_json::{Map, Value};

use super::error::{ApiError, Outcome, failure};
use super::properties::{Lists, Properties};
use crate::sim::net::{Request, header, percent_decode};

const MAX_BODY: usize = 512 << 10;
const MAX_UPLOAD: usize = 256 << 20;
const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct ApiRequest {
    pub method: String,
    /// Below `/api2/json`, and decoded.
    pub path: String,
    pub headers: HeaderMap,
    pub params: Properties,
    /// The keys that were given several values, or a JSON array. `params` has the last value of each.
    pub lists: Lists,
    pub has_null: bool,
    pub upload: Option<Bytes>,
}

fn unsupported(reason: impl Into<String>) -> ApiError {
    ApiError::Bare(501, reason.into())
}

impl ApiRequest {
    /// Also returns whether it was well formed; a malformed request is still logged.
    pub async fn read(request: Request) -> (Self, Outcome) {
        let (head, body) = request.into_parts();
        let full_path = percent_decode(head.uri.path());
        let path = full_path.strip_prefix("/api2/json");
        let mut request = Self {
            method: head.method.to_string(),
            path: path.unwrap_or(&full_path).to_owned(),
            headers: head.headers,
            ..Self::default()
        };
        let mut outcome = request.read_body(body).await;
        request.read_form(head.uri.query().unwrap_or_default());
        if path.is_none() {
            outcome = Err(unsupported(format!("no such file '{full_path}'")));
        }
        (request, outcome)
    }

    async fn read_body(&mut self, body: Incoming) -> Outcome {
        let content_type = header(&self.headers, "content-type").unwrap_or_default().to_owned();
        let (media_type, attributes) = content_type.split_once(';').unwrap_or((&content_type, ""));
        // Read before judging: closing on unread data resets the connection, and the client would miss the reason.
        let body = Limited::new(body, MAX_UPLOAD).collect().await.map_err(|_| unsupported("for data too large"))?;
        let body = body.to_bytes();
        self.check_headers()?;
        if body.is_empty() {
            return Ok(());
        }
        if !matches!(self.method.as_str(), "POST" | "PUT") {
            return Err(unsupported(format!("Unexpected content for method '{}'", self.method)));
        }
        match media_type.trim() {
            "multipart/form-data" => self.read_multipart(&body, attributes),
            _ if body.len() > MAX_BODY => Err(unsupported("for data too large")),
            "application/json" => self.read_json(&body),
            "" | "application/x-www-form-urlencoded" => {
                self.read_form(&String::from_utf8_lossy(&body));
                Ok(())
            }
            other => Err(ApiError::Bare(506, format!("upload 'Content-Type '{other}' not implemented"))),
        }
    }

    fn check_headers(&self) -> Outcome {
        if self.headers.contains_key("transfer-encoding") {
            return Err(unsupported("chunked transfer encoding not supported"));
        }
        let bytes: usize = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if self.headers.len() >= MAX_HEADERS || bytes >= MAX_HEADER_BYTES {
            return Err(ApiError::Bare(431, "http header too large".to_owned()));
        }
        Ok(())
    }

    fn read_form(&mut self, form: &str) {
        let mut values = Lists::new();
        for pair in form.split(['&', ';']).filter(|pair| !pair.is_empty()) {
            // Whatever follows a second raw `=` is lost.
            let mut parts = pair.split('=').map(|part| percent_decode(&part.replace('+', " ")));
            let key = parts.next().unwrap_or_default();
            let value = parts.next().unwrap_or_default();
            self.params.set(&key, &value);
            values.entry(key).or_default().push(value);
        }
        self.lists.extend(values.into_iter().filter(|(_, values)| values.len() > 1));
    }

    fn read_json(&mut self, body: &[u8]) -> Outcome {
        let object: Map<String, Value> =
            serde_json::from_slice(body).map_err(|error| failure!("malformed JSON string: {error}"))?;
        for (key, value) in object {
            match value {
                Value::Null => self.has_null = true,
                Value::Bool(truth) => self.params.set(&key, u8::from(truth)),
                Value::String(text) => self.params.set(&key, text),
                Value::Number(number) => self.params.set(&key, number),
                Value::Array(items) => {
                    let as_text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                    let items: Vec<_> = items.iter().map(as_text).collect();
                    self.params.set(&key, items.last().map_or("", String::as_str));
                    self.lists.insert(key, items);
                }
                Value::Object(_) => return Err(ApiError::parameter(&key, "type check ('string') failed - got HASH")),
            }
        }
        Ok(())
    }

    /// Proxmox reads an upload as a stream, so it finds the fields only in this order and before the file.
    fn read_multipart(&mut self, body: &Bytes, attributes: &str) -> Outcome {
        let boundary = attributes.split_once("boundary=").ok_or_else(|| unsupported("upload without boundary"))?.1;
        let delimiter = format!("--{}", boundary.trim().trim_matches('"'));
        let mut expected = ["content", "checksum-algorithm", "checksum"].into_iter();
        let mut rest = split_at(body, &delimiter).map(|(_, rest)| rest).unwrap_or_default();
        while let Some((part, tail)) = split_at(rest, &format!("\r\n{delimiter}")) {
            let (head, data) = split_at(part, "\r\n\r\n").ok_or_else(|| unsupported("malformed upload"))?;
            let head = String::from_utf8_lossy(head);
            let attribute = |name: &str| head.split_once(&format!(" {name}=\""))?.1.split('"').next();
            let name = attribute("name").unwrap_or_default();
            if let Some(file_name) = attribute("filename") {
                if name != "filename" {
                    return Err(unsupported(format!("wrong field name '{name}' for file upload, expected 'filename'")));
                }
                self.params.set("filename", file_name);
                self.upload = Some(body.slice_ref(data));
                return Ok(());
            }
            if !expected.any(|field| field == name) {
                return Err(unsupported(format!("unexpected field '{name}' in upload")));
            }
            self.params.set(name, String::from_utf8_lossy(data));
            rest = tail;
        }
        Err(unsupported("upload without a file"))
    }
}

fn split_at<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let index = bytes.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((&bytes[..index], &bytes[index + separator.len()..]))
}
