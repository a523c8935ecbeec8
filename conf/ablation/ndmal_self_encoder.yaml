model: {attention: encoder, nested: false, deformable: false}
