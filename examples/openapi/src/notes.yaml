openapi: 3.1.0
info:
  title: Notes
  version: 1.0.0
paths:
  /notes/{title}:
    parameters:
      - name: title
        in: path
        required: true
        description: The note's title.
        schema: { type: string }
    get:
      operationId: readNote
      summary: Read a note.
    put:
      operationId: putNote
      summary: Write a note.
      requestBody:
        required: true
        content:
          text/markdown:
            schema: { type: string }
    delete:
      operationId: deleteNote
      summary: Delete a note.
