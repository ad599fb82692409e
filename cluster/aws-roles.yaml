# The roles that cluster/aws.yaml names; its first lines deploy this file. The launcher's own role
# has all of EC2 and S3, and still cannot give a worker a role or pull from ECR.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Bucket: {Type: String, Description: The bucket of the run folders and of any data}

Resources:
  Storage:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:ListBucketMultipartUploads"]
            Resource: {"Fn::Sub": "arn:aws:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:aws:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - {Ref: Storage}
        - arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns:
        - {Ref: Storage}
        - arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances", "ec2:CreateTags"]
                Resource: "*"
              - Effect: Allow
                Action: ["ec2:TerminateInstances"]
                Resource: "*"
                Condition:
                  StringEquals:
                    aws:ResourceTag/ray-cluster-name: mtsweep
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              - Effect: Allow   # for an account's first spot instance
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition:
                  StringEquals:
                    iam:AWSServiceName: spot.amazonaws.com

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: mtsweep-head, Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: mtsweep-worker, Roles: [{Ref: WorkerRole}]}
