//! The token exchange of hosted registries. The end-to-end tests use a real registry.

use axum::extract::RawQuery;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};

use super::*;

/// A registry with its token service and its storage on other hosts.
async fn registry() -> String {
    let storage = Router::new().fallback(async |headers: HeaderMap| authorization(&headers));
    let storage = serve(storage).await;
    let tokens = async |RawQuery(query): RawQuery, headers: HeaderMap| {
        assert_eq!(query.unwrap(), "service=hub&scope=repository%3Ateam%2Fos%3Apull");
        match authorization(&headers).as_str() {
            "Basic bWU6cHc=" => Ok(r#"{"access_token": "t"}"#),
            _ => Err(StatusCode::UNAUTHORIZED),
        }
    };
    let tokens = serve(Router::new().fallback(tokens)).await;
    let api = async move |uri: Uri, headers: HeaderMap| {
        let manifest =
            |layer| format!(r#"{{"layers": [{{"digest": "{}"}}]}}"#, Checksum::from(layer));
        let challenge = format!(r#"Bearer realm="http://{tokens}/token",service="hub""#);
        match uri.path().strip_prefix("/v2/team/os/").unwrap() {
            _ if authorization(&headers) != "Bearer t" => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response()
            }
            "manifests/v1" => manifest(LAYER).into_response(),
            "manifests/v2" => manifest([0; 32]).into_response(),
            "manifests/index" => r#"{"manifests": []}"#.into_response(),
            path if path == format!("blobs/{}", Checksum::from(LAYER)) => {
                Redirect::temporary(&format!("http://{storage}/")).into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    };
    serve(Router::new().fallback(api)).await
}

#[tokio::test]
async fn a_layer_is_pulled_with_a_token_that_the_storage_never_sees() {
    let host = registry().await;
    let (client, _file) =
        with_credentials(&format!("auths: {{'{host}/team': {{auth: bWU6cHc=}}}}"));
    let url = |reference: &str| format!("oci://{host}/team/os{reference}");
    for reference in [":v1", ":index", &format!("@{}", Checksum::from(LAYER))] {
        assert_eq!(download(&client, &url(reference)).await.unwrap(), "none");
    }
    assert_refused(&client, &url(":v2"), "has no layer with the checksum sha256:abab").await;
    assert_refused(&client, &url(":v3"), "404").await;
    assert_refused(&anonymous(), &url(":v1"), "401 Unauthorized; no credentials are set").await;
}
