model: {attention: decoder, nested: false, deformable: false}
