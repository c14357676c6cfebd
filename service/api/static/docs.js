// A proxy may add a path prefix that the server knows nothing of, so requests go to where this page came from.
const servers = [{ url: new URL(".", location).href.replace(/\/$/, "") }];
fetch("openapi.json")
  .then((reply) => reply.json())
  // Without validatorUrl: null, Swagger UI may send the document's address to a public validator.
  .then((spec) => SwaggerUIBundle({ spec: { ...spec, servers }, dom_id: "#reference", deepLinking: true, validatorUrl: null }));
