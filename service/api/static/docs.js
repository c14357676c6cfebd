// Without validatorUrl: null, Swagger UI may send the document's address to a public validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });
